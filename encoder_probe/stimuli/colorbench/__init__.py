"""ColorBench's twelve families (Edward Benson, github.com/eob/colorbench), rebuilt from its protocol."""
