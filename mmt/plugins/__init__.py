"""Finding a fusion, backbone, objective or reward: ours, or a user's file or package."""
