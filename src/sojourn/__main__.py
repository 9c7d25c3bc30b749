from sojourn.cli.main import main

raise SystemExit(main())
