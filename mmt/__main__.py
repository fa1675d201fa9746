from mmt.cli import main

main()
