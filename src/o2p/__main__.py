from o2p.cli import main

raise SystemExit(main())
