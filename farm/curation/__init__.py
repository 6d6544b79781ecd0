"""What spans the pool and the advice: the refit, its checks, and the decisions of curators."""
