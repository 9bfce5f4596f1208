"""What a running try sees: its context, templates, XComs, Variables, Connections and log."""
