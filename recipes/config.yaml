defaults:
  - schema
  - size: ???
  - recipe: ???
  - optional budget: ${recipe}_${size}
  - cluster: ???
  - _self_
