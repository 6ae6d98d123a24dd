# No settings were published for ActivityNet-1.3. These are 1.2's, so twice the videos take twice the steps.
base: pmil-activitynet12
