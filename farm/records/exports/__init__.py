"""A site's data, streamed out."""
