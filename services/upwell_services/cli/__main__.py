from upwell_services.cli.main import main

main()
