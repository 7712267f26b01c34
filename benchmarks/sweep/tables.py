HIDDEN = (256, 2048)
SEQUENCES = (32, 64, 256)
IMAGES = (32, 64, 16, 16)

CASES = {
    "CAddTable": ([HIDDEN] * 2, lambda nn: nn.CAddTable(), lambda torch: torch.add),
    "CSubTable": ([HIDDEN] * 2, lambda nn: nn.CSubTable(), lambda torch: torch.sub),
    "CMulTable": ([HIDDEN] * 2, lambda nn: nn.CMulTable(), lambda torch: torch.mul),
    "CDivTable": ([HIDDEN] * 2, lambda nn: nn.CDivTable(), lambda torch: torch.div),
    "CMaxTable": ([HIDDEN] * 2, lambda nn: nn.CMaxTable(), lambda torch: torch.maximum),
    "CMinTable": ([HIDDEN] * 2, lambda nn: nn.CMinTable(), lambda torch: torch.minimum),
    "JoinTable": ([IMAGES] * 2, lambda nn: nn.JoinTable(2), lambda torch: lambda *x: torch.cat(x, 1)),
    "Pack": ([(64, 512)] * 16, lambda nn: nn.Pack(2), lambda torch: lambda *x: torch.stack(x, 1)),
    "SplitTable": (SEQUENCES, lambda nn: nn.SplitTable(2), lambda torch: lambda x: x.unbind(1)),
}
