from sweepd.cli.main import main

main()
