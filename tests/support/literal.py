"""VideoGraph transcribed from the paper's equations, building every tensor that they name."""

import torch
from torch.nn import functional as F


def literal_videograph(head, x):
    """Logits for x of clips x T x H x W x C, from `head`'s parameters and batch norms."""
    y_hat = head.nodes @ head.node_layer.weight.T + head.node_layer.bias  # (1)
    logits = torch.einsum("bthwc,nc->bthwn", x, y_hat)
    alpha = torch.sigmoid(
        head.attention_norm(logits.reshape(-1, len(y_hat))).view_as(logits)
    )  # (2)
    z = torch.einsum("bthwn,nc->bctnhw", alpha, y_hat).flatten(4)  # (3)
    for layer in [head.first_layer, *head.later_layers]:
        channels = z.shape[1]
        z = F.conv3d(z, layer.timewise.view(-1, 1, 7, 1, 1), padding=(3, 0, 0), groups=channels)
        z = F.conv3d(z, layer.nodewise.view(-1, 1, 1, 7, 1), padding=(0, 3, 0), groups=channels)
        z = F.conv3d(z, layer.channelwise[:, :, None, None, None])
        z = layer.norm(z.flatten(3)).view_as(z)
        z = F.max_pool3d(F.relu(z), (min(3, z.shape[2]), min(3, z.shape[3]), 1))
    return head.classifier(z.amax(dim=(2, 4)).mT.flatten(1))
