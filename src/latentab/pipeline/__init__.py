"""The steps of a run as plain functions. They pass data through the job's scratch folder."""
