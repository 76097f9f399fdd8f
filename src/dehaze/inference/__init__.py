"""Model cards, and the back ends that run models."""
