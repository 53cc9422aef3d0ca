"""Where things are: paths and URLs, the home folder, and buckets."""
