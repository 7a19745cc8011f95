"""An abstract interpreter that follows the data flow of source code and produces an event trace."""
