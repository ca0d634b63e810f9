# Adds the stores to funcol_process_group_layer.
