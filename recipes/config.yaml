defaults:
  - schema
  - recipe: ???
  - size: ???
  - optional budget: ${recipe}_${size}
  - cluster: ???
  - _self_
