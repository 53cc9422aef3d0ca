"""A version's HTML page, and the figures that it and the MLflow runs carry."""
