"""Federated training. The server and the devices share `Terms` and otherwise only bytes.

Server --task--> Link --> Device --masked input--> Link --sum--> Server
"""
