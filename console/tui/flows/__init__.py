"""What happens after a key that acts: the dialogs, the preview, and the call to the desk."""
