from malsight.cli import main

main()
