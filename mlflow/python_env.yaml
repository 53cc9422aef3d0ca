# For `mlflow run` without `--env-manager local`. MLflow installs from a temporary folder, so
# LATENTAB_SOURCE must hold the absolute path of this checkout.
python: "3.11"
build_dependencies:
  - pip
dependencies:
  - -c ${LATENTAB_SOURCE}/constraints.txt
  - ${LATENTAB_SOURCE}
