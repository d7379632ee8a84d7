"""What every stage needs: errors, settings, whole outputs, devices and progress."""
