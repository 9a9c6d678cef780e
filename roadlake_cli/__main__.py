from roadlake_cli.main import main

main()
