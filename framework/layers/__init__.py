"""Spectral layers, and the networks made of them."""

from data_tools.registry import BuiltIn, Registry

_BUILT_IN = {
    "spectral": BuiltIn("spectral.Spectral", "framework.operators.spectral.Spectral"),
    "cno": BuiltIn("backbones.cno.Cno"),
    "dsfno": BuiltIn("backbones.dsfno.Dsfno"),
    "deeponet": BuiltIn("backbones.deeponet.DeepONet", "framework.operators.deeponet.DeepONet"),
    "geofno": BuiltIn("backbones.geofno.GeoFno", "framework.operators.geofno.GeoFno"),
    "mlp": BuiltIn("backbones.mlp.Mlp", "framework.operators.mlp.Mlp"),
    "oformer": BuiltIn("backbones.oformer.OFormer", "framework.operators.oformer.OFormer"),
    "unet": BuiltIn("backbones.unet.UNet", "framework.operators.unet.UNet"),
    "uno": BuiltIn("backbones.uno.Uno", "framework.operators.uno.Uno"),
    "vcnef": BuiltIn("backbones.vcnef.VCNeF", "framework.operators.vcnef.VCNeF"),
}
BACKBONES = Registry("framework.layers", "framework.layers.backbone.Backbone", _BUILT_IN)
