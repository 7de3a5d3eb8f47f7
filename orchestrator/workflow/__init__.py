"""The workflow for a user's own agent: request tiers, phases, domain teams and the review board."""
