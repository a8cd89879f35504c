"""The processes that ranks are forked from: a job's keeper, and the warm templates that keepers are forked from.

It may import `sharing`, `entry`, `hooks`, `protocol` and `host`, but not `threads`.
"""
