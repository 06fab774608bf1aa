"""`tune`: choose the learning rate, weight decay, dropout and stopping epoch by validation loss."""
