"""What a study keeps on disk, written so that no crash can leave it half-done."""
