"""Spectral layers, and the networks made of them."""

from data_tools.registry import Registry

_BUILT_IN = {
    "spectral": "spectral.Spectral",
    "cno": "backbones.cno.Cno",
    "dsfno": "backbones.dsfno.Dsfno",
    "deeponet": "backbones.deeponet.DeepONet",
    "geofno": "backbones.geofno.GeoFno",
    "mlp": "backbones.mlp.Mlp",
    "oformer": "backbones.oformer.OFormer",
    "unet": "backbones.unet.UNet",
    "uno": "backbones.uno.Uno",
    "vcnef": "backbones.vcnef.VCNeF",
}
BACKBONES = Registry("framework.layers", "backbone.Backbone", "opmix.Backbone", _BUILT_IN, "framework.operators")
