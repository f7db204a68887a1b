"""The Qt widgets. They display the state, and call the controller and the workflows."""
