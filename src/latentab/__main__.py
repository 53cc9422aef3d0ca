from latentab.cli.main import main

raise SystemExit(main())
