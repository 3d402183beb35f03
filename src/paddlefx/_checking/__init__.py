"""Running a model beside Paddle, to see that passes and back ends keep its results."""
