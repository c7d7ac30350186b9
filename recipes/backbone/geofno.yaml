# @package model.backbone
# Geo-FNO: an FNO behind a learned deformation.
_target_: framework.operators.geofno.GeoFno
layers: ${by_size:2,4}
modes: ${by_size:6,12,24}
