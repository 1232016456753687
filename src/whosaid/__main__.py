from whosaid.cli.main import main

raise SystemExit(main())
