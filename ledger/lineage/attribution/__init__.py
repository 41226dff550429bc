"""Attribution: who proposed, edited and believed each step."""
