"""Reading from stores: waiting out outages, fetching ahead, and keeping what was fetched."""
