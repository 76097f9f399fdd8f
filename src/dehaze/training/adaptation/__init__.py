"""Fine-tuning a model on recordings from one camera, and evaluating the result."""
