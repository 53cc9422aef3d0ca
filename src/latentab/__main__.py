from latentab.cli.main import run_and_exit

run_and_exit()
