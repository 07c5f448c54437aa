"""The claimcheck worker, which takes token ids and returns log-probabilities, completions and adapters.

Imports go in one direction: `server` -> `engine` -> `protocol`.
"""
