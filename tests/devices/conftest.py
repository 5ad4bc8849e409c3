collect_ignore = ["emulated"]  # test_devices.py runs those in a process of their own
