# @package model.backbone
# neuraloperator's UNO, on grids. It needs the peers extra.
_target_: framework.operators.uno.Uno
modes: ${model.modes}
