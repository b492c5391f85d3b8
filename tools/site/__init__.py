"""What MkDocs runs when it builds the site. `mkdocs.yml` names each module."""
