"""What a fit is asked once it is made. Each module takes values, and never the fit."""
