from pcsim.cli import main

raise SystemExit(main())
