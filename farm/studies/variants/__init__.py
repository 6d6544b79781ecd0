"""The pharmacogenomic screen."""
