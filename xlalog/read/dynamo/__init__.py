"""Dynamo's messages, from TORCH_LOGS, from TORCH_TRACE or from the probe, as one DynamoLog."""
