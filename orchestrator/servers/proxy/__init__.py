"""An HTTP proxy that compresses tool results in requests from the user's own agent to its model."""
