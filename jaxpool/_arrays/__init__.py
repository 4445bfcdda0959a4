"""Operations on arrays that know nothing of pooling."""
