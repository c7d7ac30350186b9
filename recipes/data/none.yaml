# No generated family.
families: {}
