"""The tabs of the step Types: rules, gates, and a check of the result."""
