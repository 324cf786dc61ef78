"""Tables as people and spreadsheets really save them, and as spreadsheets can safely open them."""
