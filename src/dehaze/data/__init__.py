"""Discovery, grouping and splitting of training and test images."""
