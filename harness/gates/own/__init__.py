"""What the gate of bystander's own code needs: adapters, and the faults that prove the laws."""
